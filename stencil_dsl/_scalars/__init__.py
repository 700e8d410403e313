"""The numbers of a step that can change, and the control that hangs on them."""

"""The derivatives of a program: its ops become those of a tangent step and a reverse step."""

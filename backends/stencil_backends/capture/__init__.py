"""From the user's function to a `Definition`. This runs in the decorator, and never imports gt4py.

`sources` finds each function's text, `snapshot` reads the values that it names, `freezer` turns
both into plain data, and `template` puts them together.
"""

from stencil_backends.capture.generated import function_from_source
from stencil_backends.capture.template import DEFAULT, SealedTemplate, Template, capture

__all__ = ["DEFAULT", "SealedTemplate", "Template", "capture", "function_from_source"]

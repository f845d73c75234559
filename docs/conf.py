"""Sphinx's settings. Build with `sphinx-build -W docs build/docs`."""

# Their docstrings refer to scikit-learn's own site.
SCIKIT_LEARN_METHODS = "get_metadata_routing, set_output, set_predict_request"

project = "mars"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = "mars"
html_show_copyright = False

smartquotes = False  # quoted values are code
myst_heading_anchors = 3
myst_enable_extensions = ["dollarmath"]
default_role = "literal"  # so that backticks mean in a docstring what they mean in a page
autodoc_member_order = "bysource"
autodoc_default_options = {"exclude-members": SCIKIT_LEARN_METHODS}
autodoc_typehints = "none"  # the docstrings give the types in words
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = False
strip_signature_backslash = True  # keeps the underscore that ends a fitted attribute
napoleon_use_rtype = False

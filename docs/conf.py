import sys
from pathlib import Path

import npreg

# The gallery page draws with the functions of its script.
sys.path.append(str(Path(__file__).parent / "examples"))

project = "npreg"
release = npreg.__version__
copyright = "the npreg developers"
extensions = [
    "matplotlib.sphinxext.plot_directive",
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.doctest",
]
exclude_patterns = ["_build"]
html_theme = "furo"
default_role = "literal"
myst_heading_anchors = 2
autodoc_typehints = "none"
autodoc_member_order = "groupwise"
numpydoc_show_class_members = False
doctest_global_setup = "import matplotlib; matplotlib.use('Agg')"
# pytest runs the examples in the docstrings; here, those of the tutorial.
doctest_test_doctest_blocks = ""
plot_formats = ["png"]
plot_include_source = True
plot_html_show_formats = plot_html_show_source_link = False

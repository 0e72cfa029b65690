import lotustree

project = "lotustree"
author = "the lotustree developers"
copyright = f"2027, {author}"
release = lotustree.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]
exclude_patterns = ["_build"]
default_role = "code"
myst_heading_anchors = 3

autodoc_default_options = {"members": True, "inherited-members": "tuple, BaseException"}
autodoc_typehints = "none"
add_module_names = False
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_title = f"lotustree {release}"
html_theme_options = {
    "description": "Logistic regression trees",
    "page_width": "1100px",
    "fixed_sidebar": False,
}

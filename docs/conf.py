"""Settings of the manual's site, which scripts/manual.py builds."""

import sys
from importlib import metadata
from pathlib import Path

from pygments.lexers.special import TextLexer
from sphinx.application import Sphinx

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from surface import INTERNAL, NOT_CALLED

project = "offline-bandit-env"
release = metadata.version(project)
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_copybutton", "sphinx_external_toc"]
include_patterns = ["*.md", "docs/**"]
exclude_patterns = [".*", "docs/_build"]
external_toc_path = "docs/toc.yml"

# Only the Markdown that GitHub renders too.
myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 3
smartquotes = False  # it would turn the two hyphens of a flag into a dash

default_role = "code"
add_module_names = False
# Inherited members are shown, unless they come from one of these classes of other libraries.
_LIBRARY_BASES = "float,tuple,dict,Env,Wrapper,ObservationWrapper,Module,BasePolicy,ActorCriticPolicy,DQNPolicy"
autodoc_default_options = {"members": True, "inherited-members": _LIBRARY_BASES}
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_copy_source = False


def is_left_out(app: Sphinx, what: str, name: str, member: object, *_: object) -> bool | None:
    """None leaves the member to Sphinx."""
    return True if name in INTERNAL else None


def hide_constructor(app: Sphinx, what: str, name: str, *_: object) -> tuple[str, None] | None:
    """Users get these objects from the library, and never make one."""
    return ("", None) if name.rpartition(".")[2] in NOT_CALLED else None


def setup(app: Sphinx) -> None:
    """Leave out what is not public, and show CSV as plain text."""
    app.add_lexer("csv", TextLexer)
    app.connect("autodoc-skip-member", is_left_out)
    app.connect("autodoc-process-signature", hide_constructor)

"""How every template is laid out."""

from __future__ import annotations

from pathlib import Path

import jinja2


def environment_of(folder: Path) -> jinja2.Environment:
    """A line that holds only a tag leaves no trace, and an unknown name is an error."""
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )

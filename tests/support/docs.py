"""The manual, for tests of its examples."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_blocks(language, starting=""):
    pattern = rf"```{language}\n({starting}.*?)```"
    blocks = [block for page in PAGES for block in re.findall(pattern, page.read_text(), re.DOTALL)]
    assert blocks
    return blocks

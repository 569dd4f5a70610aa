"""The docs' examples, so that tests run what readers copy."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def code_blocks(path, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", Path(path).read_text(), re.MULTILINE | re.DOTALL)


def code_block(page, language, index=0):
    return code_blocks(ROOT / "docs" / page, language)[index]

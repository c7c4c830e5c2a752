"""Prints the tutorial's code, up to the end of a step: `python examples/tutorial.py 3 > tanh_rnn.py`."""

import argparse
import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "guide" / "tutorial.md"


def parts() -> list[str]:
    """The opening, and then the text under each numbered heading."""
    return re.split(r"^## \d+\. ", PAGE.read_text(encoding="utf-8"), flags=re.MULTILINE)


def steps() -> list[str]:
    return parts()[1:]


def blocks(text: str, language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", text, flags=re.MULTILINE | re.DOTALL)


def code(last_step: int) -> str:
    return "\n\n".join(block for step in steps()[:last_step] for block in blocks(step, "python"))


if __name__ == "__main__":
    last = len(steps())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", nargs="?", type=int, choices=range(1, last + 1), default=last)
    print(code(parser.parse_args().step), end="")

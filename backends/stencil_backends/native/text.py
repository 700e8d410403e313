"""Pieces of C text that are the same in every dialect."""


def plus(text: str, number: int) -> str:
    return f"{text} {'+' if number > 0 else '-'} {abs(number)}" if number else text


def times(position: str, stride: str) -> str:
    return position if stride == "1" else f"{grouped(position)} * {stride}"


def grouped(text: str) -> str:
    return f"({text})" if " " in text else text


def bare(text: str) -> str:
    """`text` without the parentheses around the whole of it."""
    depth = 0
    for at, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if depth == 0:
            return text[1:-1] if 0 < at == len(text) - 1 else text
    return text


def indented(lines: list[str]) -> list[str]:
    return [line if not line or line.startswith("#") else f"  {line}" for line in lines]


def block(head: str, lines: list[str]) -> list[str]:
    return [f"{head} {{", *indented(lines), "}"]

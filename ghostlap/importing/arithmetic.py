"""Adding, subtracting, multiplying and dividing by numbers, worked out without running anything."""

import ast
import math
from typing import Any, NamedTuple

_SYMBOLS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_LONGEST_TEXT = 200


class NotPlain(Exception):
    """It does something that ghostlap cannot follow."""


class Affine(NamedTuple):
    """All that plain arithmetic on a layer's input can come to: `x * scale + offset`."""

    scale: float = 1.0
    offset: float = 0.0

    def in_words(self, letter: str = "x") -> str:
        scaled = "" if self.scale == 1 else f"/{1 / self.scale:.6g}" if abs(self.scale) < 1 else f"*{self.scale:.6g}"
        return letter + scaled + (f"{self.offset:+.6g}" if self.offset else "")

    def after(self, earlier: "Affine") -> "Affine":
        return Affine(earlier.scale * self.scale, earlier.offset * self.scale + self.offset)


def constant(value: Any) -> Affine:
    if not isinstance(value, int | float) or not abs(value) < 1e30:
        raise NotPlain
    return Affine(0.0, float(value))


def combine(symbol: str, left: Affine, right: Affine) -> Affine:
    if symbol in ("+", "-"):
        sign = 1 if symbol == "+" else -1
        return Affine(left.scale + sign * right.scale, left.offset + sign * right.offset)
    if symbol == "*" and not (left.scale and right.scale):
        return Affine(left.scale * right.offset + right.scale * left.offset, left.offset * right.offset)
    if symbol == "/" and right.offset and not right.scale:
        return Affine(left.scale / right.offset, left.offset / right.offset)
    raise NotPlain


def of_the_input(result: Affine) -> Affine:
    if not (result.scale and math.isfinite(result.scale + result.offset)):
        raise NotPlain
    return result


def read_arithmetic(text: str) -> Affine:
    """Such as "x/127.5 - 1". The text is parsed, never run."""

    def value(node: ast.AST) -> Affine:
        match node:
            case ast.Name(id="x"):
                return Affine()
            case ast.Constant(value=number):
                return constant(number)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return combine("*", constant(-1), value(operand))
            case ast.BinOp(left=left, op=operator, right=right):
                return combine(_SYMBOLS.get(type(operator), ""), value(left), value(right))
        raise NotPlain

    if len(text) > _LONGEST_TEXT or not set(text) <= set("x0123456789.e+-*/() "):
        raise NotPlain
    try:
        return of_the_input(value(ast.parse(text.strip(), mode="eval").body))
    except SyntaxError as error:
        raise NotPlain from error

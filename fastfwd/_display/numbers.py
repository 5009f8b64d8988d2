"""Numbers and labels as the cells of a table."""

import math

_MAX_LABEL = 40


def rss_text(value: float, largest: float) -> str:
    magnitude = math.floor(math.log10(largest)) if 0 < largest < math.inf else 0
    return fixed_text(value, max(0, 6 - magnitude))


def fixed_text(value: float, decimals: int) -> str:
    """Fixed decimals, which line up in a column, unless they would be too long or show too few digits."""
    is_legible = decimals < 10 and 10.0 ** (1 - decimals) <= value < 1e11
    return f"{value:.{decimals}f}" if is_legible else f"{value:.4g}"


def p_text(log_p: float) -> str:
    if math.isnan(log_p):
        return ""
    if log_p == -math.inf:
        return "0"
    if log_p > math.log(1e-4):
        return f"{math.exp(log_p):.4f}"
    exponent, fraction = divmod(log_p / math.log(10), 1)
    digits, carry = f"{10**fraction:.1e}".split("e")
    return f"{digits}e{int(exponent) + int(carry):03d}"


def label_text(label: object, length: int = _MAX_LABEL, ellipsis: str = "...") -> str:
    """One printable line, shortened in the middle because long labels often differ only at the end."""
    text = "".join(character if character.isprintable() else " " for character in str(label))
    half = (length - 1) // 2
    return text if len(text) <= length else f"{text[:half]}{ellipsis}{text[-half:]}"

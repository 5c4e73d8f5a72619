"""What a cell of text means to score_export.py: the rules of docs/cells.md, for cells that make no bad row."""

import calendar
import re
import unicodedata
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

NULLS = ("\\N", "NULL", "null")
TRUE_AND_FALSE = ("false", "False", "FALSE", "true", "True", "TRUE")
OTHER_BOOLEANS = ("0", "1", "f", "t", "n", "y", "no", "yes")
PADDING = " \t\r"
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def plain(text: str) -> str:
    return text[:-2] if re.fullmatch(r"-?[0-9]+\.0", text) else text


def parse_number(text: str) -> float | None:
    """None if it is no plain number."""
    return float(text) if re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", text) else None


def composed(text: str) -> str:
    has_mark = any(unicodedata.combining(c) or 0x1161 <= ord(c) <= 0x11C2 for c in text)
    is_short = len(text.encode(errors="surrogateescape")) <= 16384
    return unicodedata.normalize("NFC", text) if has_mark and is_short else text


def fold(text: str) -> str:
    if text in NULLS:
        return ""
    x = parse_number(text) if re.search(r"[eE][-+][0-9]{1,3}$", text) else None
    return composed(text) if x is None or abs(x) == float("inf") else plain(repr(x))


def parse_boolean(text: str, folds: bool) -> bool | None:
    if text in TRUE_AND_FALSE:
        return len(text) == 4
    word = plain(text).lower()
    return OTHER_BOOLEANS.index(word) % 2 == 1 if folds and word in OTHER_BOOLEANS else None


def parse_marked_number(text: str, style: str) -> float | None:
    """None if it is missing."""
    if (x := parse_number(text)) is not None and not (style == "point_thousands" and "." in text):
        return x
    text = re.sub("[\u2212\u2012\u2013\uff0d]", "-", re.sub("[\u00a0\u2009\u202f\u2019']", " ", text))
    match = re.fullmatch(r"([^0-9.#]*)([0-9., ]*[0-9])([^0-9]*)", text)
    if not match or text.startswith(("Err:", "1.#", "-1.#")):
        return x
    before, digits, behind = match.groups()
    readings = {}
    for point, group in (".,", ",."):
        whole = rf"[0-9]*|[1-9][0-9]{{0,2}}((,[0-9]{{2}})*[{group} ][0-9]{{3}})+"
        if re.fullmatch(rf"({whole})([{point}][0-9]*)?", digits):
            readings[point] = float(re.sub(f"[{group} ]", "", digits).replace(point, "."))
    has_commas = style == "point_thousands" or (style == "decimal_comma" and "," in digits)
    value = readings["," if "." not in readings or (has_commas and "," in readings) else "."]
    return value / (-1 if "-" in before or "(" in before else 1) / (100 if "%" in behind else 1)


def unescape(match: re.Match[str]) -> str:
    code = match[1]
    return (
        chr(int(code[1:], 16))
        if len(code) > 1
        else dict(zip("bfnrt", "\b\f\n\r\t", strict=True)).get(code, code)
    )


def bracketed_items(text: str, has_keys: bool = False) -> list[str] | None:
    """The items between brackets, with "" for a null; None if `text` is no flat list."""
    if text[:1] + text[-1:] not in ("[]", "{}", "()"):
        return None
    inner = text[1:-1]
    spaces = r"\s" if re.fullmatch(r"[-+.0-9eEna\s]*", inner) else ""
    items: list[str] = []
    while inner := re.sub(r"^[,\s]+", "", inner):
        is_key = has_keys and len(items) % 2 == 0
        call = re.match(r"np\.\w{1,12}\(", inner)
        stop = r"\)" if call else ":" if is_key else ""
        value = rf"""(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|(?!["'])([^,\[\]{{}}{stop}{spaces}]*))"""
        end = (r" *\)" if call else "") + (" *:" if is_key else r"(?=[,\s]|$)")
        match = re.compile(value + end, re.DOTALL).match(inner, call.end() if call else 0)
        if not match or not match[0]:
            return None
        if match[3] is None:
            escapes = r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)"
            item = re.sub(escapes, unescape, match[1] or match[2] or "")
            items.append(item.encode("utf-16", "surrogatepass").decode("utf-16", "replace").strip(PADDING))
        else:
            items.append("" if match[3].strip() in (*NULLS, "None", "nan", "NaN") else match[3].strip())
        inner = inner[match.end() :]
    return items


def bag_values(cell: str, bar: str, separator: str | None, folds: bool) -> list[str]:
    values = bracketed_items(cell) if folds and not (cell.startswith("(") and ")" + bar in cell) else None
    if values is None:
        values = [piece.strip(PADDING) for piece in cell.replace(separator or bar, bar).split(bar)]
    return [value for value in (map(fold, values) if folds else values) if value]


def vector_entries(cell: str) -> tuple[dict[int, float | None], bool]:
    """The entries that it lists, and whether it is sparse."""
    if sparse := re.fullmatch(r"\([^,]*,\s*(\[.*\]),\s*(\[.*\])\)", cell):
        indices, values = (bracketed_items(part) or [] for part in sparse.groups())
        return {int(plain(i)): parse_number(x) for i, x in zip(indices, values, strict=True)}, True
    items = bracketed_items(cell)
    return dict(
        enumerate(map(parse_number, re.findall(r"[^,;|\s]+", cell) if items is None else items))
    ), False


def weighted_items(cell: str, bar: str, separator: str | None, folds: bool) -> list[tuple[str, float]]:
    if folds and cell.startswith("(") and cell.endswith("])"):
        return [(str(i), x) for i, x in vector_entries(cell)[0].items() if x]
    if folds and cell.startswith("{") and (items := bracketed_items(cell, has_keys=True)) is not None:
        pairs = list(zip(items[::2], items[1::2], strict=True))
    else:
        marks = re.escape((bar if folds else "") + (separator or ""))
        start = rf"[^{marks}{PADDING}][^{marks}:]*" if separator else ""  # An id may then hold spaces.
        pairs = [item.rpartition(":")[::2] for item in re.findall(rf"{start}[^{marks}{PADDING}]+", cell)]
    return [
        (plain(fold(id_) if folds else id_), x) for id_, text in pairs if id_ and (x := parse_number(text))
    ]


def words(text: str) -> Iterator[str]:
    word, stands_alone = "", False
    for c in ("" if text in NULLS else text) + " ":
        category = unicodedata.category(c)
        is_letter = category[0] in "LMN" or category == "Cs"  # The last are bytes that are not UTF-8.
        if category[0] != "M":
            follows_one, stands_alone = stands_alone, 0x3040 <= ord(c) <= 0x9FFF
            if word and (not is_letter or stands_alone or follows_one):
                yield composed(word)
                word = ""
        word += c.lower()[0] if is_letter else ""


def parse_time_as(text: str, format_: str) -> datetime | None:
    try:
        time = datetime.strptime(text, format_.replace("%E*S", "%S").replace("%Ez", "%z"))
    except ValueError:
        return None
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def parse_time_by_shape(text: str, format_: str) -> datetime:
    text = re.sub(r"^([0-9]{4})([0-9]{2})([0-9]{2})[T _-]([0-9]{2}):?([0-9]{2}):?", r"\1-\2-\3 \4:\5:", text)
    text = re.sub(r"[A-Za-z]+/[A-Za-z_/]+", "", text)  # The name of a zone.
    seconds = 0.0
    if clock := re.search(
        r"(?<![0-9])([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}(?:\.[0-9]+)?)(?:,[0-9]{3})?)?", text
    ):
        hour, rest = int(clock[1]), text[clock.end() :]
        if half := re.search(r"\b([ap])m\b", rest, re.IGNORECASE):
            hour = hour % 12 + (12 if half[1] in "pP" else 0)
        seconds = 3600 * hour + 60 * int(clock[2]) + float(clock[3] or 0)
        if zone := re.search(r"([-+])([0-9]{2}):?([0-9]{2})?(?![-/.0-9])", rest):
            seconds -= int(zone[1] + "1") * (3600 * int(zone[2]) + 60 * int(zone[3] or 0))
            rest = rest.replace(zone[0], " ")
        text = text[: clock.start()] + " " + rest
    fields = re.findall("[0-9]+", text)
    named = [i for i in range(1, 13) if re.search(f"(?<![a-z]){calendar.month_abbr[i]}", text, re.IGNORECASE)]
    if not fields or (named and len(fields) == 1):
        fields = ["1970", str(named[0] if named else 1), *(fields or ["1"])]
    elif named:
        fields.insert(1, str(named[0]))
    elif len(fields[0]) < 4:
        has_month_first = re.match("[^yY]*%m[^yY]*%d", format_) and "." not in text
        if int(fields[1]) > 12 or has_month_first:
            fields[:2] = fields[1::-1]
    year, month, day = fields if len(fields[0]) == 4 else fields[::-1]
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
    return datetime(century + int(year), int(month), int(day), tzinfo=UTC) + timedelta(seconds=seconds)


def parse_time(cell: str, format_: str) -> datetime | None:
    """In UTC; None if it is missing."""
    text, x = plain(cell), parse_number(cell)
    if (
        x in (0, -1)
        or not re.search("[0-9]", text)
        or text[:10] in ("0000-00-00", "0001-01-01", "9999-12-31")
    ):
        return None
    if "%y" in format_.lower() and (time := parse_time_as(text, format_)):
        return time
    if format_ == "%s" and x is not None:
        return EPOCH + timedelta(seconds=x)
    if x is None:
        return parse_time_by_shape(text, format_)
    digits = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}.get(len(text))
    if digits and text.startswith(("19", "20")) and (time := parse_time_as(text, digits)):
        return time
    return EPOCH + timedelta(
        seconds=x / (1 if abs(x) < 1e11 else 1e3 if abs(x) < 1e14 else 1e6 if abs(x) < 1e17 else 1e9)
    )

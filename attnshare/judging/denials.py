"""Tell whether the words around an answer deny it.

The languages are English, French, German, Spanish, Portuguese, Italian, Dutch, Russian, Chinese, Japanese and Korean.
"""

import regex

NOT = r"(?:\bnot|n't|\bcannot|\bunable to|\bnever)\b"
_BEFORE_WITH_SPACES = (
    rf"{NOT}(?! only| until| just| far)|\b(?:neither|nor|rather than|instead of|whether)",
    r"\b(?:n'|ne )\w+ (?:pas|jamais)(?! seulement| que| loin| avant)",
    r"\b(?:nicht|kein\w{0,2}|niemals)(?! nur| weit| vor)",
    r"\bno (?:es|son|fue|fueron|era|está|se|l[oa])",
    r"\bnão(?! só| apenas)",
    r"\bnon (?:è|era|fu|sono|ha|si|l'ha)(?! solo)",
    r"\b(?:niet|geen)(?! alleen| ver)",
    r"\bне(?! только| далеко)",
)
_BEFORE_IN_CHINESE = "(?:不是|不在|并非|並非|没有|沒有|而非)[由在于]?"
BEFORE = regex.compile(
    rf"(?:(?:{'|'.join(_BEFORE_WITH_SPACES)})(?: +[\w']+){{0,3}}|{_BEFORE_IN_CHINESE})[ \"*]*\Z", regex.IGNORECASE
)
AFTER = regex.compile(
    r"[\"*)]*(?: (?:(?:did|is|was)(?: not|n't)(?! only| just| until)|is (?:wrong|incorrect)"
    r"|(?:war|ist|hat) (?:es|sie|ihn|das) nicht|n'(?:est|a|était) pas(?! seulement)|no (?:es|fue)|não (?:é|foi))\b"
    r"|(?:では|じゃ)(?:あり?ません|ない|なく)|[이가]? ?아[니닙닌])",
    regex.IGNORECASE,
)

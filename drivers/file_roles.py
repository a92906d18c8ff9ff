"""The role of a file, such as depth or colour, parsed from its name.

A name is split into words. One word may state the role; the others are the pairing key, which the
files of one capture share.
"""

import re
import unicodedata

Words = tuple[str, ...]

# In a name with several, such as grey_cup_depth_1, the first of these is its role.
_WORDS_BY_ROLE = {
    "depth": "depth depths depthmap depthcrop",
    "colour": "color colour colors colours rgb",
    "amplitude": "amplitude amp ir infrared intensity",
    "mask": "mask masks maskcrop",
    "grey": "grey gray mono",
    "confidence": "conf confidence",
}
_ROLE_BY_WORD = {word: role for role, words in _WORDS_BY_ROLE.items() for word in words.split()}
NO_ROLE = "plain"
IMAGE_WORDS = {"image", "images", "img"}
_STOP_WORDS = IMAGE_WORDS | {"aligned", "crop", "frame", "frames", "map", "maps", "raw"}
_STOP_WORDS |= {"registered"}
_WORD = re.compile(r"(?<![^\s_(])-\d+|\d+|[^\d\s_.()-]+")
_DEPTH_TO_COLOUR = re.compile(r"depth[\s_.-]*to[\s_.-]*(colou?r|rgb)", re.IGNORECASE)
_ALIGNED = re.compile("(?<!un)(aligned|registered)", re.IGNORECASE)
_CALIBRATION_NAME = re.compile(
    r"intrinsic|extrinsic|calib|^(scene_)?camera($|[\W_])|camera.?(info|matrix|param)|"
    r"(^|[\W_])cam.?k($|[\W_])|^k$",
    re.IGNORECASE,
)
_CAMEL_CASE_ROLE = re.compile(r"(?<=[a-z])(?=Depth|Colou?r|Mask|RGB|Image)")


def split_words(stem: str) -> Words:
    """Return the lower-case words and numbers of `stem`, without stop words such as `raw`."""
    spaced = _CAMEL_CASE_ROLE.sub("_", unicodedata.normalize("NFC", stem)).lower()
    words = _WORD.findall(_DEPTH_TO_COLOUR.sub("depth", spaced))
    return tuple(word for word in words if word not in _STOP_WORDS)


def split_role(words: Words) -> tuple[str, Words]:
    """Return the role that `words` state, preferring the last word, and the remaining key."""
    indices = {_ROLE_BY_WORD[word]: i for i, word in enumerate(words) if word in _ROLE_BY_WORD}
    if not indices:
        return NO_ROLE, words
    role = _ROLE_BY_WORD.get(words[-1]) or next(role for role in _WORDS_BY_ROLE if role in indices)
    return role, words[: indices[role]] + words[indices[role] + 1 :]


def get_pairing_key(stem: str) -> Words:
    return split_role(split_words(stem))[1]


def is_calibration_name(name: str) -> bool:
    return bool(_CALIBRATION_NAME.search(name.rpartition(".")[0]))


def count_alignment_words(name: str) -> int:
    return len(_ALIGNED.findall(name))


def is_named_aligned(name: str) -> bool:
    """Return whether `name` says that its depth was registered to the colour camera."""
    return bool(_ALIGNED.search(name) or _DEPTH_TO_COLOUR.search(name))

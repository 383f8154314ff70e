"""The default task: English sentences and their French, drawn from a small grammar.

    the small black cat sees a red ball .  ->  le petit chat noir voit une balle rouge .

A colour moves behind its noun, a size stays in front, and articles and adjectives take the noun's gender.
No French word starts with a vowel, so nothing is elided.
"""

import random

PAIRS = 5000
MASCULINE, FEMININE = 0, 1
# Words that agree with their noun have a masculine and a feminine form.
ARTICLES = {"the": ("le", "la"), "a": ("un", "une"), "my": ("mon", "ma"), "your": ("ton", "ta")}
SIZES = {"small": ("petit", "petite"), "big": ("grand", "grande"), "young": ("jeune", "jeune")}
COLOURS = {
    "black": ("noir", "noire"),
    "white": ("blanc", "blanche"),
    "red": ("rouge", "rouge"),
    "green": ("vert", "verte"),
    "blue": ("bleu", "bleue"),
    "yellow": ("jaune", "jaune"),
    "grey": ("gris", "grise"),
}
ANIMALS = {
    "cat": ("chat", MASCULINE),
    "dog": ("chien", MASCULINE),
    "horse": ("cheval", MASCULINE),
    "rabbit": ("lapin", MASCULINE),
    "fish": ("poisson", MASCULINE),
    "mouse": ("souris", FEMININE),
    "cow": ("vache", FEMININE),
    "goat": ("chèvre", FEMININE),
    "hen": ("poule", FEMININE),
    "frog": ("grenouille", FEMININE),
}
THINGS = {
    "book": ("livre", MASCULINE),
    "hat": ("chapeau", MASCULINE),
    "boat": ("bateau", MASCULINE),
    "bag": ("sac", MASCULINE),
    "ball": ("balle", FEMININE),
    "house": ("maison", FEMININE),
    "car": ("voiture", FEMININE),
    "flower": ("fleur", FEMININE),
}
VERBS = {
    "sees": "voit",
    "finds": "trouve",
    "follows": "suit",
    "wants": "veut",
    "pushes": "pousse",
    "touches": "touche",
    "hides": "cache",
    "watches": "regarde",
}
VERBS_WITHOUT_OBJECT = {"sleeps": "dort", "runs": "court", "jumps": "saute", "eats": "mange"}


def _noun_phrase(draw: random.Random, nouns: dict[str, tuple[str, int]]) -> tuple[str, str]:
    article, noun = draw.choice(list(ARTICLES)), draw.choice(list(nouns))
    french_noun, gender = nouns[noun]
    english, french = [article, noun], [ARTICLES[article][gender], french_noun]
    if draw.random() < 0.4:
        size = draw.choice([size for size in SIZES if noun in ANIMALS or size != "young"])
        english.insert(-1, size)
        french.insert(-1, SIZES[size][gender])
    if draw.random() < 0.6:
        colour = draw.choice(list(COLOURS))
        english.insert(-1, colour)
        french.append(COLOURS[colour][gender])
    return " ".join(english), " ".join(french)


def sentence_pairs(seed: int) -> list[tuple[str, str]]:
    """Return `PAIRS` different sentences, each with its one translation."""
    draw = random.Random(seed)
    pairs: dict[str, str] = {}
    while len(pairs) < PAIRS:
        parts = [_noun_phrase(draw, ANIMALS)]
        if draw.random() < 0.2:
            parts.append(draw.choice(list(VERBS_WITHOUT_OBJECT.items())))
        else:
            parts += [draw.choice(list(VERBS.items())), _noun_phrase(draw, ANIMALS | THINGS)]
        if draw.random() < 0.8:  # people often leave the full stop out
            parts.append((".", "."))
        english, french = zip(*parts, strict=True)
        pairs[" ".join(english)] = " ".join(french)
    return list(pairs.items())

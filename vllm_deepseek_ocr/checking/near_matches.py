"""Steps of alignment that go by a token's matched neighbours."""

from rapidfuzz import fuzz
from rapidfuzz.distance import Indel

from vllm_deepseek_ocr.checking.alignment import Alignment
from vllm_deepseek_ocr.checking.model_text import ModelText

_FEW = 3  # Tokens that may be one misreading.
_ALIKE = 60  # Of 100.
_MOST_PARTS = 40  # Of a word, which may be spaced out letter by letter.


def extend(
    alignment: Alignment, run: range, alike: bool = False, in_sentence: bool = False
) -> None:
    """From both ends, for as long as the letters are the same, however they are split."""
    for direction, neighbours in ((1, alignment.after), (-1, alignment.before)):
        own, others = run[::direction], neighbours(run)[::direction]
        while own and others:
            if in_sentence and alignment.model.break_before(own[0] + (direction < 0)):
                break
            counts = _same_letters(alignment, own, others)
            if alike and not counts:
                counts = _similar_letters(alignment, own, others)
            if not counts:
                break
            alignment.pair(own[: counts[0]][::direction], others[: counts[1]][::direction])
            own, others = own[counts[0] :], others[counts[1] :]
        if not (run := own[::direction]):
            return


def _same_letters(alignment: Alignment, own: range, others: range) -> tuple[int, int] | None:
    """How many tokens of each spell the same."""
    if alignment.model.keys[own[0]] == alignment.page.keys[others[0]]:
        return 1, 1
    model, sides = alignment.model, ((alignment.model.keys, own), (alignment.page.keys, others))
    spelled, counts = ["", ""], [0, 0]
    while True:
        side = int(len(spelled[1]) < len(spelled[0]))
        keys, tokens = sides[side]
        if counts[side] == min(len(tokens), _MOST_PARTS):
            return None
        key = keys[tokens[counts[side]]]
        spelled[side] += (key if key.isalnum() else "".join(filter(str.isalnum, key)))[:: own.step]
        counts[side] += 1
        if not max(spelled, key=len).startswith(min(spelled, key=len)):
            return None
        if spelled[0] == spelled[1] and all(counts):
            is_one_cell = model.owners[own[0]] == model.owners[own[counts[0] - 1]]
            return (counts[0], counts[1]) if is_one_cell else None


def _similar_letters(alignment: Alignment, own: range, others: range) -> tuple[int, int] | None:
    model, page, anchor = alignment.model, alignment.page, own[0] - own.step
    if not (0 <= anchor < len(model) and model.owners[anchor] == model.owners[own[0]]):
        return None

    is_last = model.break_before(own[0] + (own.step > 0)) > 1
    is_last &= page.starts_line(others[0] + (own.step > 0))
    is_by_formula = _is_by_formula(model, own[:1])
    if is_last and not is_by_formula and page.are_level(others[0] - own.step, others[0]):
        return 1, 1

    def likeness(counts: tuple[int, int]) -> float:
        written, printed = sorted(own[: counts[0]]), sorted(others[: counts[1]])
        if model.owners[written[0]] != model.owners[written[-1]]:
            return 0
        texts = ["".join(model.keys[t] for t in written), "".join(page.keys[t] for t in printed)]
        is_apart = texts[0].isdigit() and page.line_of(others[0] - own.step) != page.line_of(
            others[0]
        )
        return 0 if is_apart else fuzz.ratio(*texts)

    splits = [] if is_by_formula else [(1, min(2, len(others))), (min(2, len(own)), 1)]
    best = max([(1, 1), *splits], key=likeness)
    return best if likeness(best) >= _ALIKE else None


def match_in_place(alignment: Alignment, run: range) -> None:
    if not (there := alignment.between(run)):
        return
    own, others = alignment.model.keys, alignment.page.keys
    steps = Indel.opcodes(own[run.start : run.stop], others[there.start : there.stop])
    equal = [step for step in steps if step.tag == "equal"]
    if sum(step.src_end - step.src_start for step in equal) >= 0.2 * (len(run) + len(there)):
        for step in equal:
            alignment.match(
                run[step.src_start : step.src_end], there[step.dest_start : step.dest_end]
            )


def pair_in_sentence(alignment: Alignment, run: range) -> None:
    """This comes early, or a misread number might be matched with its like elsewhere."""
    model, page, there = alignment.model, alignment.page, alignment.between(run)
    if min(len(run), len(there)) < 1 or max(len(run), len(there)) > _FEW:
        return
    is_inside = max(model.break_before(token) for token in range(run.start, run.stop + 1)) < 3
    if not is_inside:
        return
    if len(run) != len(there) and _is_by_formula(model, run):
        return
    if page.are_level(there.start - 1, there.start) or page.are_level(there[-1], there.stop):
        _pair_each(alignment, run, there)


def pair_in_row(alignment: Alignment, run: range) -> None:
    """What stands in the same place and the same row, such as a cell or a block's first word."""
    model, page, there = alignment.model, alignment.page, alignment.between(run)
    parts = list(model.by_segment(run))
    if len(run) != len(there) and _is_by_formula(model, run):
        return
    if len(parts) == 1 and 0 < len(there) <= _FEW >= len(run):
        pairs = [(run, there)]
    elif len(run) == len(there) and max(map(len, parts)) <= _FEW:
        pairs = [(part, there[part.start - run.start : part.stop - run.start]) for part in parts]
    else:
        return
    for own, others in pairs:
        row = model.segment_of(own.start)[::3]
        if any(
            0 <= anchor < len(model)
            and model.segment_of(anchor)[::3] == row
            and page.are_level(alignment.to_page[anchor], others.start)
            for anchor in (run.start - 1, run.stop)
        ):
            _pair_each(alignment, own, others)


def pair_at_ends(alignment: Alignment, run: range) -> None:
    extend(alignment, run, alike=True)


def _pair_each(alignment: Alignment, own: range, others: range) -> None:
    """Token by token if they go together that way, so that each is judged by itself."""
    model, page = alignment.model, alignment.page
    keys = [(model.keys[a], page.keys[b]) for a, b in zip(own, others, strict=False)]
    if len(own) == len(others) and all(
        len(a) == len(b) or fuzz.ratio(a, b) >= _ALIKE for a, b in keys
    ):
        for index in range(len(own)):
            alignment.pair(own[index : index + 1], others[index : index + 1])
    else:
        alignment.pair(own, others)


def _is_by_formula(model: ModelText, run: range) -> bool:
    """Then some of the page's tokens there may be its symbols."""
    start = model.ends[run[0] - 1] if run[0] else 0
    end = model.starts[run[-1] + 1] if run[-1] + 1 < len(model) else None
    return "\\" in model.text[start:end] or "$" in model.text[start:end]

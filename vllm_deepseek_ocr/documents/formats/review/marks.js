// Finding a place in a text by what stands around it, and marking stretches of a rendered block.

const byId = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const LEAST_CONTEXT = 3; // Characters that must agree on each side of an empty text.

// Returns each place of `wanted` in `text` as { at, score }, which says how much of `before` and `after` is around it.
function placesOf(text, wanted, before, after) {
  const [padded, sides] = [`\0${text}\0`, [`\0${before}`, `${after}\0`]];
  const agreeing = (context, from, step) => {
    let count = 0;
    while (count < context.length && padded[from + step * count] === context.at(step > 0 ? count : -1 - count)) count += 1;
    return count;
  };
  const places = [];
  for (let at = 1; at < padded.length; at += 1) {
    if (!padded.startsWith(wanted, at)) continue;
    const counts = [agreeing(sides[0], at - 1, -1), agreeing(sides[1], at + wanted.length, 1)];
    const fits = (count, side) => count >= (wanted ? 1 : Math.min(LEAST_CONTEXT, sides[side].length)); // Or "27" would be found in "275".
    if (counts.every(fits)) places.push({ at: at - 1, score: counts[0] + counts[1] });
  }
  return places;
}

// Returns the place in `text` at which `wanted` stands for the stretch of `original` from `start` to `end`, if it does.
// That place must fit better than any other did in the original, so that a twin elsewhere is never taken for it.
function locate(text, wanted, original, start, end) {
  const best = (places) => places.reduce((one, other) => (other.score > one.score ? other : one), { score: 0 });
  const [places, former] = [text, original].map((one) => placesOf(one, wanted, original.slice(0, start), original.slice(end)));
  const twin = best(former.filter(({ at }) => at > end || at + wanted.length < start));
  return best(places).score > twin.score ? best(places) : null;
}

// Returns the characters of an element that `isWanted`, and for each its text node and its offset there.
function charactersOf(element, isWanted = () => true) {
  const [places, walker] = [[], document.createTreeWalker(element, NodeFilter.SHOW_TEXT)];
  let text = "";
  while (walker.nextNode()) {
    const node = walker.currentNode;
    for (let offset = 0; offset < node.length; offset += 1) {
      if (isWanted(node.data[offset])) {
        text += node.data[offset];
        places.push({ node, offset });
      }
    }
  }
  return { text, places };
}

// Wraps the characters at these places in marks, one for each text node.
function wrap(places, properties) {
  for (const [node, own] of Map.groupBy(places, (place) => place.node)) {
    const range = new Range();
    range.setStart(node, own[0].offset);
    range.setEnd(node, own.at(-1).offset + 1);
    if (range.toString().trim()) range.surroundContents(make("mark", properties));
  }
}

const isLetter = (character) => /[\p{L}\p{N}]/u.test(character);
// The letters that a piece of a block's own text shows. Its ends may lie within a tag.
const shownLetters = (source) => source.replace(/<[^<>]*(?:>|$)|^[^<>\s]*>|&\w+;|\\[A-Za-z]+/g, "").replace(/[^\p{L}\p{N}]/gu, "");

// Marks a stretch of a block's own text in its rendering, or with a caret the place where a text is missing.
function markSource(element, source, start, end, properties) {
  const { text, places } = charactersOf(element, isLetter);
  const [before, wanted] = [source.slice(0, start), source.slice(start, end)].map(shownLetters);
  // Formulas show other letters than their source has, so take the nearest occurrence.
  const anchor = wanted || before.slice(-12);
  const expected = wanted ? before.length : before.length - anchor.length;
  const found = [text.indexOf(anchor, expected), text.lastIndexOf(anchor, expected)].filter((at) => at >= 0);
  const at = found.sort((one, other) => Math.abs(one - expected) - Math.abs(other - expected))[0] ?? expected;
  if (wanted) return wrap(places.slice(at, at + wanted.length), properties);
  const caret = make("mark", { ...properties, className: `${properties.className} gap` });
  const last = places[Math.min(at + anchor.length, places.length) - 1];
  const [punctuation] = last?.node.data.slice(last.offset + 1).match(/^\p{P}*/u) ?? [];
  last ? last.node.splitText(last.offset + 1 + punctuation.length).before(caret) : element.prepend(caret);
}

// A search ignores case, and takes any run of spaces for any other.
const searchFor = (words) => new RegExp(words.replace(/[.*+?^${}()|[\]\\]/g, "\\$&").replace(/\s+/g, "\\s*"), "gi");

function markMatches(element, words) {
  const { text, places } = charactersOf(element);
  // From the last to the first, since a mark cuts its text node short.
  for (const { index, 0: match } of [...text.matchAll(searchFor(words))].reverse()) {
    wrap(places.slice(index, index + match.length), { className: "match" });
  }
}

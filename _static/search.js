// Searches the passages that _ext/passages.py lists. Accents, case and dashes do not matter.
addEventListener("DOMContentLoaded", () => {
  const results = document.querySelector(".bd-search-container #search-results");
  if (!results) return;
  const [SHOWN, BEFORE, LENGTH] = [15, 12, 45]; // Results at a time; words before a hit, and in all.
  const MATHS = /\\\(.*?\\\)/g;
  const plain = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
  const terms = (text) => plain(text.replace(MATHS, " ")).match(/\b[a-z]\.\d+|\d+(?:\.\d+)*|\p{L}+/gu) ?? [];
  const matches = (word, term) =>
    /\d/.test(term) ? word === term : word.startsWith(term.length > 3 ? term.replace(/s$/, "") : term);
  const hasPhrase = (words, query) =>
    words.some((_, i) => query.every((term, j) => matches(words[i + j] ?? "", term)));
  // A heading has no words but its name, so its snippet is the passage that follows.
  const passages = PASSAGES.map(([address, title, section, label, text], i) => ({
    address, title, section, label, named: terms(label), words: terms(`${label} ${text}`),
    text: text === label ? PASSAGES.find((next, j) => j > i && next[1] === title && next[4] !== next[3])?.[4] : text,
  }));

  // What bears the query as its name comes first, then what holds it as a phrase.
  // A name in the API counts only as code spells it: "Erf" is the class, and "erf" the function.
  const score = ({ address, label, named, words }, query, typed) => {
    if (!query.every((term) => words.some((word) => matches(word, term)))) return 0;
    const base = 1 + address.startsWith("notebooks/") + 2 * hasPhrase(words, query);
    if (label.startsWith("nngp.")) return base + (`.${label}`.endsWith(`.${typed}`) ? 6 : hasPhrase(named, query) / 2);
    return base + 4 * hasPhrase(named, query) + 2 * `${plain(label)} `.startsWith(`${plain(typed)} `);
  };

  const add = (parent, tag, text = "") =>
    parent.appendChild(Object.assign(document.createElement(tag), { textContent: text }));
  const addSnippet = (parent, text, query) => {
    const words = text.match(/(?:\\\(.*?\\\)|\S)+/g); // A formula is never cut.
    const isHit = (word) => terms(word).some((part) => query.some((term) => matches(part, term)));
    const phrase = words.findIndex(
      (word, i) => isHit(word) && hasPhrase(terms(words.slice(i, i + query.length).join(" ")), query),
    );
    const start = Math.max(0, (phrase < 0 ? words.findIndex(isHit) : phrase) - BEFORE);
    if (start) parent.append("… ");
    for (const word of words.slice(start, start + LENGTH)) {
      if (isHit(word)) add(parent, "mark", word);
      parent.append(isHit(word) ? " " : `${word} `);
    }
    if (start + LENGTH < words.length) parent.append("…");
  };

  const search = (typed) => {
    const query = terms(typed);
    const found = (query.length ? passages : [])
      .map((passage) => ({ ...passage, score: score(passage, query, typed) }))
      .filter((passage) => passage.score)
      .sort((a, b) => b.score - a.score);
    const [status, list, more] = results.children;
    const count = `${found.length || "No"} passage${found.length === 1 ? "" : "s"} found.`;
    status.textContent = query.length ? count : "";
    const show = (number) => {
      for (const { address, title, section, label, text } of found.splice(0, number)) {
        const item = add(list, "li");
        const place = [...new Set([title, label || section])].filter(Boolean);
        add(item, "a", place.join(" › ")).href = address;
        if (text) addSnippet(add(item, "p"), text, query);
      }
      history.replaceState({ ...history.state, shown: list.children.length }, ""); // For Back.
      more.hidden = !found.length;
      MathJax.startup.promise.then(() => MathJax.typesetPromise([list]));
    };
    more.onclick = () => show(SHOWN);
    show(history.state?.shown || SHOWN);
  };

  const typed = new URLSearchParams(location.search).get("q") ?? "";
  const field = document.querySelector(".bd-search-container input[name=q]");
  field.value = typed;
  if (!typed) field.focus();
  // The book cites an equation by its number alone, in brackets.
  search(typed.trim().replace(/^(?:eq(?:uation|n)?s?\.?\s*)?\(?((?:\d+|[a-z])\.\d+)\)?$/i, "($1)"));
});

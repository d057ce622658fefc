// Says which nodes a list for the whole network lacks.

import { count, plural } from "../format.js";
import { footnote } from "../parts.js";

const shownNames = 5;

// reporting divides a survey into the nodes that answered and the names of the others.
export function reporting(survey) {
  const has = (n) => n.state === "up" && !n.unasked;
  return { answered: survey.nodes.filter(has), absent: survey.nodes.filter((n) => !has(n)).map((n) => n.name) };
}

export const absentNote = (names) => names.length > 0 && footnote(
  `This lacks ${plural(names.length, "node")} from which no answer came: ${names.slice(0, shownNames).join(", ")}`,
  names.length > shownNames ? ` and ${count(names.length - shownNames)} more.` : ".");

// Picks out a learner everywhere on the page: while it is pointed at or has the focus, or once it is chosen.
"use strict";
const chosen = new Set();
const buttons = document.querySelectorAll("#picker button");

// A thin line is hard to point at, so each gets a wide and invisible copy.
for (const line of document.querySelectorAll(".plot path[data-learners]")) {
  const copy = line.cloneNode();
  copy.removeAttribute("style");
  copy.setAttribute("class", "target");
  line.after(copy);
}
const marked = [...document.querySelectorAll("[data-learners]:not(.target)")];

function learnersOf(element) {
  return element.dataset.learners.trim().split(" ");
}

function learnerAt(event) {
  const element = event.target.closest("[data-learners]");
  return element ? learnersOf(element)[0] : null;
}

function show(pointedAt) {
  const isPicked = (learner) => chosen.has(learner) || learner === pointedAt;
  document.body.classList.toggle("picking", Boolean(chosen.size || pointedAt));
  for (const element of marked) element.classList.toggle("picked", learnersOf(element).some(isPicked));
  for (const button of buttons) button.setAttribute("aria-pressed", chosen.has(button.dataset.learners));
}

document.addEventListener("pointerover", (event) => {
  if (event.pointerType === "mouse") show(learnerAt(event));
});
document.addEventListener("focusin", (event) => show(learnerAt(event)));
document.addEventListener("click", (event) => {
  const learner = learnerAt(event);
  if (learner && !chosen.delete(learner)) chosen.add(learner);
  show(null);
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "Escape") return;
  chosen.clear();
  show(null);
});

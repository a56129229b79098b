// Gradio runs this once for the view, with `element` and `trigger` in scope.
const send = (control) => {
  const desk = element.querySelector(".desk");
  // One request at a time: a second click would act on a row that is about to move.
  if (desk.ariaBusy === "true" && Date.now() - element.sent < 5000) return;
  desk.ariaBusy = "true";
  element.sent = Date.now();
  const details = { ...control.dataset, value: control.value, case: desk.dataset.case };
  if (control.id === "place") details.place = Number(control.value) - 1;
  trigger("submit", details);
};
element.addEventListener("click", (event) => {
  const button = event.target.closest("button[data-action]");
  if (button) send(button);
});
element.addEventListener("change", (event) => {
  if (event.target.matches("[data-action]")) send(event.target);
});
// Gradio patches the old elements in place, and a control that was used keeps its own value.
new MutationObserver(() => {
  for (const select of element.querySelectorAll("select")) {
    select.selectedIndex = [...select.options].findIndex((option) => option.defaultSelected);
  }
  for (const input of element.querySelectorAll("input")) input.value = input.defaultValue;
}).observe(element, { subtree: true, attributeFilter: ["data-revision"] });

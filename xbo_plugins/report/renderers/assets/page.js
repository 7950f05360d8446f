"use strict";

const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];
const plots = queryAll(".xbo-plot");

for (const plot of plots) {
  const { data, layout } = JSON.parse(plot.nextElementSibling.textContent);
  // With dragmode off, a touch gesture on a figure scrolls the page.
  const staticLayout = { ...layout, width: plot.clientWidth, dragmode: false };
  Plotly.newPlot(plot, data, staticLayout, { displayModeBar: false });
}

function resizePlots() {
  for (const plot of plots) {
    const width = plot.clientWidth;
    if (width && width !== plot.layout.width) Plotly.relayout(plot, { width });
  }
}
addEventListener("resize", resizePlots);

for (const group of queryAll(".xbo-tabbed")) {
  const tabs = queryAll(":scope > .xbo-tabs > [aria-pressed]", group);
  const panels = queryAll(":scope > article, :scope > pre", group);
  const selectTab = (selectedIndex) => {
    tabs.forEach((tab, index) => {
      tab.setAttribute("aria-pressed", index === selectedIndex);
      panels[index].classList.toggle("xbo-hidden", index !== selectedIndex);
    });
    resizePlots();
  };
  tabs.forEach((tab, index) => tab.addEventListener("click", () => selectTab(index)));
  selectTab(0);
}

for (const button of queryAll(".xbo-copy")) {
  button.addEventListener("click", async () => {
    const code = button.closest(".xbo-code").querySelector("pre:not(.xbo-hidden)");
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      // The Clipboard API is unavailable in frames and over plain HTTP.
      getSelection().selectAllChildren(code);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}

let collapsedDetails = [];
addEventListener("beforeprint", () => {
  collapsedDetails = queryAll("details:not([open])");
  for (const details of collapsedDetails) details.open = true;
  document.body.classList.add("xbo-printing");
  resizePlots();
});
addEventListener("afterprint", () => {
  for (const details of collapsedDetails) details.open = false;
  document.body.classList.remove("xbo-printing");
  resizePlots();
});

// The explorer's plot. No text of a user's reaches the plotting library.
const MOST_POINTS = 3000;
const COLOURS = { right: "#2b8fcb", wrong: "#d55e00", "not judged": "#8c8c8c" };

// Choose round values for a logarithmic axis, few enough to fit a phone.
function logTicks(values) {
  const [low, high] = [Math.min(...values), Math.max(...values)].map(Math.log10);
  if (!(high - low > 0.7)) return { nticks: 4, tickformat: ",.2~r" };
  const stride = Math.ceil((high - low) / 4);
  const ticks = [];
  for (let power = Math.ceil(high); power >= Math.floor(low); power -= stride) {
    ticks.push(...(high - low > 2 ? [1] : [1, 3]).map((digit) => Number(`${digit}e${power}`)));
  }
  return { tickvals: ticks, ticktext: ticks.map((tick) => (tick < 0.001 ? tick.toExponential() : counted(tick))) };
}

// Draw the chosen trials, or an even sample of them. Return sentences on what the plot leaves out.
function drawPoints(chosen) {
  const x = data.columns.share ? "share" : "n_tokens";
  const y = data.columns.loss ? "loss" : "risk";
  byId("points").hidden = !data.columns[x] || !data.columns[y];
  if (byId("points").hidden) return [];
  const drawable = chosen.filter((row) => valueOf(x, row) > 0 && valueOf(y, row) !== undefined);
  const nPoints = Math.min(drawable.length, MOST_POINTS);
  const rows = Array.from({ length: nPoints }, (_, point) => drawable[Math.floor((point * drawable.length) / nPoints)]);
  const traces = Object.entries(COLOURS).map(([name, color]) => {
    const some = rows.filter((row) => (valueOf("verdict", row) ?? "not judged") === name);
    const [xs, ys] = [x, y].map((axis) => some.map((row) => valueOf(axis, row)));
    const marker = { color, size: nPoints > 500 ? 5 : 8, opacity: 0.7, symbol: name === "wrong" ? "x" : "circle" };
    return { name, x: xs, y: ys, customdata: some, mode: "markers", marker, hoverinfo: "none" };
  });
  const axis = { fixedrange: true, gridcolor: "rgba(128,128,128,0.25)", zerolinecolor: "grey" };
  const layout = {
    height: 340, margin: { t: 10, r: 20, b: 45, l: 50 }, hovermode: "closest", dragmode: false,
    paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: true, legend: { orientation: "h", y: 1, yanchor: "bottom", itemclick: false, itemdoubleclick: false },
    xaxis: { ...axis, type: "log", title: { text: heading(x) }, ...logTicks(rows.map((row) => valueOf(x, row))) },
    yaxis: { ...axis, title: { text: y === "loss" ? "loss (nats)" : y } },
  };
  Plotly.react(byId("points"), traces, layout, { displayModeBar: false, responsive: true });
  const nUndrawable = chosen.length - drawable.length;
  return [
    nPoints < drawable.length && `The plot shows a sample of ${counted(nPoints)} of them.`,
    nUndrawable && `The plot leaves out ${counted(nUndrawable)} without a ${heading(x)} or a ${y}.`,
  ];
}

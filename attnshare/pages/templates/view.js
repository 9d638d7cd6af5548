// Brings each view on the page to life, once. Its last step is the mean over the whole reply.
for (const view of document.querySelectorAll(".attnshare-view:not([data-ready])")) {
  view.dataset.ready = "";
  const steps = JSON.parse(view.dataset.steps);
  const reply = view.querySelector(".reply");
  const prompt = view.querySelector(".prompt");
  const promptTokens = new Map([...prompt.children].map((token) => [token.dataset.token, token]));
  let shown = steps.at(-1);

  const scrollToDarkest = () => {
    const [darkest] = Object.entries(shown.shades).sort((one, other) => other[1] - one[1]);
    const top = darkest ? promptTokens.get(darkest[0]).offsetTop : prompt.scrollTop;
    if (top < prompt.scrollTop || top > prompt.scrollTop + prompt.clientHeight - 20) {
      prompt.scrollTop = top - prompt.clientHeight / 2;
    }
  };

  const show = (replyToken) => {
    const isToken = replyToken?.parentElement === reply;
    for (const index in shown.shades) promptTokens.get(index).style.removeProperty("--depth");
    shown = isToken ? steps[replyToken.dataset.step] : steps.at(-1);
    for (const index in shown.shades) promptTokens.get(index).style.setProperty("--depth", shown.shades[index]);
    view.querySelector(".scale").textContent = shown.caption;
    reply.querySelector(".chosen")?.classList.remove("chosen");
    if (isToken) {
      replyToken.classList.add("chosen");
      scrollToDarkest();
    }
  };

  reply.addEventListener("mouseover", (event) => event.target !== reply && show(event.target));
  reply.addEventListener("mouseleave", () => show(document.activeElement));
  reply.addEventListener("focusin", (event) => show(event.target));
  reply.addEventListener("focusout", () => show(null));
}

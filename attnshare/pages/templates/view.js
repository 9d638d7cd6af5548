// Brings each view on the page to life, once. Its last step is the mean over the whole reply.
for (const view of document.querySelectorAll(".attnshare-view:not([data-ready])")) {
  view.dataset.ready = "";
  const steps = JSON.parse(view.dataset.steps);
  const reply = view.querySelector(".reply");
  const prompt = view.querySelector(".prompt");
  const replyTokens = [...reply.querySelectorAll("span")];
  const promptTokens = new Map([...prompt.children].map((token) => [token.dataset.token, token]));
  let shown = steps.at(-1);
  let kept = null;

  const scrollToDarkest = () => {
    const [darkest] = Object.entries(shown.shades).sort((one, other) => other[1] - one[1]);
    const top = darkest ? promptTokens.get(darkest[0]).offsetTop : prompt.scrollTop;
    if (top < prompt.scrollTop || top > prompt.scrollTop + prompt.clientHeight - 20) {
      prompt.scrollTop = top - prompt.clientHeight / 2;
    }
  };

  const show = (replyToken) => {
    for (const index in shown.shades) promptTokens.get(index).style.removeProperty("--depth");
    shown = replyToken ? steps[replyToken.dataset.step] : steps.at(-1);
    for (const index in shown.shades) promptTokens.get(index).style.setProperty("--depth", shown.shades[index]);
    view.querySelector(".scale").textContent = shown.caption;
    reply.querySelector(".chosen")?.classList.remove("chosen");
    if (replyToken) {
      replyToken.classList.add("chosen");
      scrollToDarkest();
    }
  };

  // The reply is one Tab stop, which is the token that was kept last.
  const keep = (replyToken) => {
    reply.querySelector("[tabindex='0']").tabIndex = -1;
    replyToken.tabIndex = 0;
    kept = replyToken;
    show(kept);
    if (kept.matches(":focus-visible")) prompt.scrollIntoView({ block: "nearest" });
  };

  reply.addEventListener("mouseover", ({ target }) => target.dataset.step && show(target));
  reply.addEventListener("mouseleave", () => show(kept));
  reply.addEventListener("focusin", ({ target }) => target.dataset.step && keep(target));
  reply.addEventListener("keydown", (event) => {
    const step = Number(event.target.dataset.step);
    const next = { ArrowLeft: step - 1, ArrowRight: step + 1, Home: 0, End: replyTokens.length - 1 }[event.key];
    if (next !== undefined) {
      event.preventDefault();
      replyTokens[next]?.focus();
    } else if (event.key === "Escape") {
      kept = null;
      show(null);
    }
  });
}

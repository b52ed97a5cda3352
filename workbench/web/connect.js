// Feeds the viewer from Gradio, which supplies `element`, `props`, `watch`, `trigger` and `server`.

const viewer = new Viewer(element.firstElementChild, (action) => trigger("submit", action));
const applied = new Map();
let work = Promise.resolve();

async function receive(text) {
  let packet = JSON.parse(text);
  const have = applied.get(packet.feed) ?? 0;
  if (packet.from > have) {
    const again = await server.missed({ feed: packet.feed, from: have });
    if (!again) return;
    packet = JSON.parse(again);
  }
  const fresh = packet.messages.slice(have - packet.from);
  applied.set(packet.feed, have + fresh.length);
  fresh.forEach((message) => (message.banner ? showBanner(message.banner) : viewer.apply(message)));
}

// It lies inside the result, and so goes when another result comes.
function showBanner({ title, text }) {
  viewer.result.prepend(el("p", "wb-card wb-banner", el("b", "", title), ` ${text}`));
}

function onValue() {
  const text = props.value;
  if (!text) return;
  work = work
    .then(() => receive(text))
    .catch((error) => viewer.apply({ refusal: { title: "The page lost part of the run", text: String(error) } }));
}

watch("value", onValue);
onValue();

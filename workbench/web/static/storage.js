// What the browser keeps. In a frame it may refuse to, or be full, and then the page's memory has to do.

function store(area) {
  const held = new Map();
  return {
    get(name) {
      try {
        return held.get(name) ?? JSON.parse(window[area].getItem(`workbench ${name}`));
      } catch {
        return null;
      }
    },
    set(name, value) {
      try {
        window[area].setItem(`workbench ${name}`, JSON.stringify(value));
        held.delete(name);
      } catch {
        held.set(name, value);
      }
    },
  };
}

const [lasting, ofThisTab] = [store("localStorage"), store("sessionStorage")];

function secretIn(area, name) {
  if (!area.get(name)) area.set(name, [...crypto.getRandomValues(new Uint32Array(5))].map((part) => part.toString(36)).join(""));
  return area.get(name);
}

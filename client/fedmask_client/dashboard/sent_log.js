// The log of the messages that the site has sent, each with what it contains.

const MESSAGE_KINDS = {
  enrolment: ["Enrollment", "The invite's secret and this site's public key."],
  rotations: ["Key change", "This site's new public key, signed with the old one."],
  accepted: ["Joined a round", "One-time public keys for masking."],
  refused: ["Declined a request", "The reason, such as too few new labels."],
  sealed: ["Masking secrets", "Shares that only the other sites can decrypt."],
  words: ["Masked result", "An update, evaluation or daily rate. Only the sites' sum is readable."],
  signed: ["Confirmed the participants", "A signature on the list of sites in the sum."],
  shares: ["Helped to unmask the sum", "Shares that reveal the sum, but no single site's result."],
  received: ["Received a model", "An acknowledgment, with fedmask's version."],
  history: ["Model history", "The server's own checkpoint or published model, sent back to it."],
  fleet_membership: ["Daily rates offer", "Whether it shares rates, with whom and for which days."],
  webhook: ["Alert to the webhook", "A camera's name, with its counts or its state."],
  notification: ["Alert notification", "An alert's text, to your chat or mail service."],
  mqtt: ["MQTT update", "Counts and camera states, to your MQTT broker."],
};

function createSentCells({ time, kind, count, bytes }) {
  const [title, content] = MESSAGE_KINDS[kind] ?? ["Other message", `Logged as “${kind}”.`];
  const localTime = new Date(`${time.replace(" ", "T")}Z`).toLocaleString();
  const repetitions = count > 1 ? ` (${count.toLocaleString()} times)` : "";
  const description = createAnnotated(`${title}${repetitions}`, content);
  return [localTime, description, formatCount(bytes, "byte")];
}

addStatusListener(({ sent }) => {
  // Two entries can be equal, and `renderTable` needs distinct items.
  const entries = sent.map((entry, index) => ({ ...entry, index })).reverse();
  renderTable(getElement("sent"), entries, createSentCells);
  getElement("sent-panel").hidden = sent.length === 0;
  getElement("sent-empty").hidden = sent.length > 0;
});

import { render } from "preact";
import { useEffect } from "preact/hooks";
import * as api from "./api.js";
import { html } from "./html.js";
import { ONCE, QUICK_MS, useHistory, useLoad } from "./live.js";
import { BridgesPage } from "./pages/bridges.js";
import { ClusterPage } from "./pages/cluster.js";
import { ConnectionsPage } from "./pages/connections.js";
import { DeadLettersPage } from "./pages/dead-letters.js";
import { LoginPage } from "./pages/login.js";
import { MessagePage } from "./pages/message.js";
import { MessagesPage } from "./pages/messages.js";
import { OverviewPage } from "./pages/overview.js";
import { QueuePage } from "./pages/queue.js";
import { QueuesPage } from "./pages/queues.js";
import { SendPage } from "./pages/send.js";
import { TopicsPage } from "./pages/topics.js";
import { Empty, Page, Problem } from "./parts/basics.js";
import { Shell } from "./parts/shell.js";
import { applyStoredTheme } from "./parts/theme.js";
import { useRoute } from "./router.js";

/** @param {string[]} path */
function pageAt([section = "", name, part, id]) {
  if (section === "queues" && name !== undefined) {
    if (part === undefined) return QueuePage;
    if (part === "messages") return id === undefined ? MessagesPage : MessagePage;
  }
  const pages = new Map(Object.entries({
    "": OverviewPage,
    queues: QueuesPage,
    topics: TopicsPage,
    "dead-letters": DeadLettersPage,
    connections: ConnectionsPage,
    cluster: ClusterPage,
    bridges: BridgesPage,
    send: SendPage,
  }));
  return (name === undefined && pages.get(section)) || MissingPage;
}

const MissingPage = () => html`
  <${Page} title="No such page"><${Empty} title="Nothing is at this address"><a href="#/">Go to the overview</a><//><//>`;

/** The overview is followed on every page, so that its charts have a past when one comes back to them.
 * @param {{ session: API.Session, onLogOut: () => void }} props */
function Console({ session, onLogOut }) {
  const { path, query } = useRoute();
  const overview = useLoad(api.overview, [], QUICK_MS);
  const history = useHistory(overview.data, overview.data?.time);
  return html`
    <${Shell} section=${path[0] ?? ""} session=${session} overview=${overview} onLogOut=${onLogOut}>
      <${pageAt(path)} key=${path.join("\n")} name=${path[1]} id=${path[3]} query=${query}
        now=${overview.data?.time} history=${history} />
    <//>`;
}

function App() {
  const { data: session, error, refresh } = useLoad(api.session, [], ONCE);
  useEffect(() => {
    addEventListener(api.SESSION_ENDED, refresh);
    return () => removeEventListener(api.SESSION_ENDED, refresh);
  }, []);
  if (!session) {
    return error && html`<main class="login"><${Problem} error=${error} /><button onClick=${refresh}>Try again</button></main>`;
  }
  return session.authenticated
    ? html`<${Console} session=${session} onLogOut=${refresh} />`
    : html`<${LoginPage} onLogIn=${refresh} />`;
}

applyStoredTheme();
render(html`<${App} />`, /** @type {HTMLElement} */ (document.getElementById("app")));

import { useEffect, useState } from "preact/hooks";
import * as api from "../api.js";
import { html } from "../html.js";
import { useAction } from "../live.js";
import { Problem, submitted, textOf } from "../parts/basics.js";

/** The address stays as it is, so a shared link opens after the login. @param {{ onLogIn: () => void }} props */
export function LoginPage({ onLogIn }) {
  const [byToken, setByToken] = useState(false);
  const { busy, error, run } = useAction();
  useEffect(() => {
    document.title = "Log in · Waggle";
    document.querySelector("input")?.focus();
  }, [byToken]);
  const logIn = submitted((fields) => {
    const login = { user: textOf(fields, "user"), password: textOf(fields, "password"), token: textOf(fields, "token").trim() };
    run(() => api.logIn(login).then(onLogIn));
  });
  return html`
    <main class="login">
      <h1 class="brand"><img src="logo.svg" alt="" width="40" height="40" />Waggle</h1>
      <form class="card padded stack" onSubmit=${logIn}>
        ${byToken
          ? html`<label key="token">Access token<input name="token" type="password" required autocomplete="off" /></label>`
          : html`
            <label>User<input name="user" required autocomplete="username" autocapitalize="off" spellcheck=${false} /></label>
            <label>Password<input name="password" type="password" required autocomplete="current-password" /></label>`}
        <${Problem} error=${error} />
        <button class="primary" disabled=${busy}>Log in</button>
      </form>
      <button class="quiet" onClick=${() => setByToken(!byToken)}>${byToken ? "Use a password" : "Use an access token"}</button>
    </main>`;
}

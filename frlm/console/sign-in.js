// The screen for someone who has no session.

import { failure, field, form, h } from "./parts.js";

export function signInScreen(enter, why) {
  const problem = h("div.problem", why && failure(why));
  const submit = ({ token }) =>
    enter(token.value.trim()).catch((error) => problem.replaceChildren(failure(error)));
  const token = h("input", {
    name: "token",
    type: "password",
    required: true,
    autocomplete: "off",
  });
  return h(
    "div.sign-in",
    form(
      "form.card.padded.stack",
      submit,
      h("img", { src: "console/icon.svg", alt: "", width: 44, height: 44 }),
      h("h1", "Sign in to frlm"),
      problem,
      field("Your token", token, "Whoever runs this conductor can give you one."),
      h("button.primary", "Sign in"),
      h("p.quiet", "If you run it, use ", h("code", "frlm console"), " on its machine."),
    ),
  );
}

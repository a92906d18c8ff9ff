// Routing by URL fragment: #/PAGE, or #/classes?name=LABEL.

export const getClassLink = (label) => `#/classes?${new URLSearchParams({ name: label })}`;

export function getCurrentRoute() {
  const [page, query] = location.hash.slice(2).split("?");
  return { page, label: new URLSearchParams(query).get("name") };
}

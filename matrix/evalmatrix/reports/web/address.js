// The address holds the whole view, so that any view is a link. A view has:
//   filters  of the case list: q, target, class, flag, sort, rows
//   open     the case that is open, if any: case, target, trial, and the cause of the failed check to scroll to
//   at       the section that the reader went to
// While a case is open, `target` in the address is the case's, and the list's is called `listed`.

const FILTERS = ["q", "target", "class", "flag", "sort", "rows"];

function readView(hash = location.hash) {
  if (!hash.includes("=")) return { filters: {}, open: null, at: hash.slice(1) };
  const fields = Object.fromEntries(new URLSearchParams(hash.slice(1)));
  const open = fields.case ? { case: fields.case, target: fields.target, trial: fields.trial, cause: fields.cause } : null;
  if (open) fields.target = fields.listed;
  const filters = Object.fromEntries(FILTERS.filter((name) => fields[name]).map((name) => [name, fields[name]]));
  return { filters, open, at: fields.at };
}

function addressOf({ filters = {}, open, at }) {
  const { target: listed, ...otherFilters } = filters;
  const fields = open ? { ...open, listed, ...otherFilters } : filters;
  const given = Object.entries(fields).filter(([, value]) => value);
  if (!given.length) return at ? `#${at}` : location.href.split("#")[0];
  if (at) given.push(["at", at]);
  return `#${new URLSearchParams(given)}`;
}

const listLink = (filters) => addressOf({ filters });
const caseLink = (item, target, { trial, cause } = {}) => addressOf({ open: { case: item.id, target: target.name, trial, cause } });

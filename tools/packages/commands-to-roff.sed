# Each heading of docs/commands.md becomes a subsection, and its help stays as it is laid out.
s/^## /.SS /p
/^```text$/,/^```$/ {
  s/\\/\\e/g
  s/-/\\-/g
  s/^[.']/\\\&&/
  s/^```text$/.nf/
  s/^```$/.fi/
  s/`/\\(ga/g
  s/'/\\(aq/g
  p
}

"""One module a method. Each defines `METHOD`; docs/methods/ has a page for each."""

"""Results as documents: built once as a `Page`, and written as HTML, Markdown or LaTeX."""

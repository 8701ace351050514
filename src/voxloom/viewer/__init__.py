"""The viewer in the browser: a level-of-detail index, a server that streams it, and a WebGL page in `static/`."""

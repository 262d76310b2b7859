# Needs clang, lld and wasi-libc.
wordfreq.wasm: wordfreq.c
	clang --target=wasm32-wasi -Os -s -o $@ $<

"""The idea, with no word of rewards. Start with `operator`, then `serial`, `associative` and `chunked`."""

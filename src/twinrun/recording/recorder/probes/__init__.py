"""Each probe watches one part of torch, and reports to `Steps`. None may change what the script computes."""

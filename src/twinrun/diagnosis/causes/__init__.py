"""One function per question. Each takes a Pair and yields Candidates; `verdict.CHECKS` lists them."""

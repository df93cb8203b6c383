"""opdiff beside the comparator of SGLang, on dumps that SGLang's own dumpers write."""

"""Minimisers of a quadratic model plus a penalty, on a working set. They know nothing of losses."""

"""The store under FRLM_HOME, and the spans that runs write to it.

The store    store, blobs, catalog, run_lock
Writing      tracing, journal
Reading      spans, recording, emitted, receipts, origins; analysis/, viewer/
Proving      seals, evidence, verify
Deleting     deleting, holdings, pins
Sending      otlp, conventions; export/
"""

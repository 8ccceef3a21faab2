"""Any Gymnasium env, with a log from a shifted one."""

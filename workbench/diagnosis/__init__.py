"""From a finding to a cause that an experiment or the audit proves."""

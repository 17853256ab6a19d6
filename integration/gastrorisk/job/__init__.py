"""The scheduled job: assess, plan and write, with approval, safety limits and retraction."""

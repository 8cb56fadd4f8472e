defaults:
  - rounds
  - _self_

min_sites: 3          # the minimum cohort size; each site also enforces its own minimum
deadline: 1800        # the upper bound on the timeout of one stage of a round, in seconds
grace: 3              # the seconds by which a site may lag behind its peers before rounds omit it;
                      # for computing a task, 20 times as many
straggler_interval: 3600  # the seconds from omitting a slow site until a round waits for all sites
schedule: null        # when rounds may start, such as "mon-fri 22:00-06:00; sat,sun"; by default always
timezone: null        # the schedule's IANA time zone, such as Europe/Berlin; by default the machine's
listen: null          # the bind address; by default all, or only loopback if the host is loopback
listen_port: null     # the bind port, if the public port is forwarded to another
page_port: null       # the dashboard's loopback port; by default a free one, reused between runs
invite_hours: 72      # how long an invite is valid
keep_versions: 20     # the latest published versions that rollback can reach; null keeps all
keep_months: 12       # also keep the first version of each of this many months
keep_rounds: 10000    # the latest round records, and their audit log entries; null keeps all

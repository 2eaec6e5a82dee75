"""Takes GPUs back from idle holders. `loop` runs the process, and `sweeper` takes each sweep through these stages:

observe   inventory, holders, workloads, owners/   who holds which GPUs, and what owns them
          observer, telemetry/, signs/, hubs/      what their GPUs read, and what other life they show
judge     evidence/, mass_idle                     each device's verdict, each holder's clock
decide    lifecycle/, keep_until, contention       each workload's next state, and a step
act       queue, gate, budgets, owners/release     the only destructive calls; followup sees what came of them
          returns/, room/                          the only restores: those asked for, and loans
tell      reporter, conditions, wording, people/   pod conditions, Events and notices
account   accounts/, findings/, summary, state     figures, and what is stored; handover reads that back

`judge` and `decide` do no I/O, so `backtest` and the property tests run the very same code.
"""

import bailiff  # noqa: F401 - it makes the released import paths work

"""The page behind the link in a notice. It only asks; the reaper acts.

server, app     the process and HTTP: limits, headers, the link's signature
situation       reads what has become of the link's workload; authorship tells who wrote what since
offers          what this link may do now, which the page and a POST both go by
actions         the writes and their audit; restores keeps the ConfigMap of requests
page, activity  the words; page.html and style.css lay them out
"""

import bailiff  # noqa: F401 - it makes the released import paths work

"""IAM, reduced to which actions a caller may take. AWS decides that before it looks at the parameters."""

import json
from dataclasses import dataclass, field

from werkzeug.wrappers import Response

# Calls that AWS makes with the caller's own rights.
_ALSO_NEEDS = {"autoscaling:LaunchInstances": ("ec2:CreateFleet", "ec2:DescribeLaunchTemplateVersions")}


@dataclass
class Rights:
    """Actions are spelt as in a policy, such as `ec2:RebootInstances`."""

    # None allows all.
    allowed: set[str] | None = None
    denied: set[str] = field(default_factory=set)

    def refusal(self, service: str, operation: str) -> Response | None:
        action = f"{service}:{operation}"
        for needed in (action, *_ALSO_NEEDS.get(action, ())):
            if needed in self.denied or (self.allowed is not None and needed not in self.allowed):
                return _denial(service, f"User: sandbox is not authorized to perform: {needed}")
        return None


def _denial(service: str, message: str) -> Response:
    if service == "eks":
        return Response(json.dumps({"message": message}), 403, {"x-amzn-ErrorType": "AccessDeniedException"})
    if service == "ec2":
        error = f"<Error><Code>UnauthorizedOperation</Code><Message>{message}</Message></Error>"
        return Response(f"<Response><Errors>{error}</Errors></Response>", 403)
    error = f"<Error><Code>AccessDenied</Code><Message>{message}</Message></Error>"
    return Response(f"<ErrorResponse>{error}</ErrorResponse>", 403)

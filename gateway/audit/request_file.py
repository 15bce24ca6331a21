"""Audit a request body that the user has saved."""

import json

from ...pipeline.audit.conclusions import conclude
from ...pipeline.audit.report import Report
from ...pipeline.audit.survey import survey_of
from ...pipeline.dialects.contract import as_object
from ...pipeline.dialects.guess import dialect_of
from ...pipeline.request import RequestReader
from ...pipeline.spans import Unreadable
from ..errors import UserError
from .single import Auditor


def audit_file(data: bytes, name: str, auditor: Auditor) -> Report:
    try:
        # PowerShell writes a byte-order mark, and sometimes UTF-16.
        text = data.decode(json.detect_encoding(data))
        dialect = dialect_of(as_object(json.loads(text)))
        if dialect is None:
            raise Unreadable('it is no request, which has "messages", "input" or "contents"')
        request = RequestReader().read(text.encode(), dialect, "")
    except Unreadable as error:
        raise UserError(f"cannot audit {name}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"cannot audit {name}: it is not JSON ({error})") from None
    survey = survey_of(request)
    return conclude(auditor.audit(survey, auditor.tariff(survey), name))

"""Words by which people introduce a prompt or an output. Layout and faults serve where a language is not listed."""

import re

_PROMPT_LABELS = (
    "user|human|prompt|input|question|query|q|用户|用戶|输入|輸入|问题|問題|提问|问|提示词|ユーザー?|入力|質問|プロンプト|사용자|입력|질문"
    "|프롬프트|benutzer|eingabe|frage|usuario|usuário|entrada|pregunta|pergunta|utilisateur|entrée|domanda|вопрос|запрос|промпт"
)
_OUTPUT_LABELS = (
    "assistant|bot|ai|a|output|response|reply|answer|result|prediction|generated text|助手|输出|輸出|回答|回复"
    "|答|结果|出力|応答|출력|응답|답변|ausgabe|antwort|salida|respuesta|saída|resposta|sortie|réponse|risposta|ответ|вывод"
)
_WISH_LABELS = rf"(?:expected|correct|desired|期望|预期|正确)的? ?(?:{_OUTPUT_LABELS})?"
LABEL = re.compile(
    rf"(?im)^[ \t*>-]{{0,6}}(?:(?:my|the|model|actual|模型|实际|我的) ?){{0,2}}"
    rf"(?:(?P<prompt>{_PROMPT_LABELS})|(?P<output>{_OUTPUT_LABELS})|(?P<wish>{_WISH_LABELS}))"
    r"\*{0,2}(?: ?[:：]| >)\*{0,2}[ \t]*+"
)
# In a report's prose these head a problem or a query to the maintainers as often as a prompt.
AMBIGUOUS_LABEL = re.compile(r"(?i)q|a|question|问题|問題|質問|질문|frage|pregunta|pergunta|domanda|вопрос|result|结果")
ASKING = re.compile(
    r"(?i)\b(?:ask|prompt|input|typ(?:e|ing)\b|send|sent\b|quer[yi]|frag|eingabe|eingeb|pregunt|pid[oe]\b|escrib|pergunt"
    r"|demand|chied|vraag|pyta|hỏi|tanya|спр[ао]|запрос|промпт|ввож)|问(?!题)|問(?!題)|输入|輸入|提示词|聞|尋ね|入力|プロンプト|물어|물으|질문|입력"
)
ANSWERING = re.compile(
    r"(?i)\b(?:output|respon[sd]|repl[yi]|answer|print|generat|return|result|stops|stall|freez|hang|stuck|get\b|got\b|actual"
    r"|ausgabe|antwort|ergebnis|salida|respuesta|saída|respost|sortie|répon|rispost|ответ|вывод|выда|результат)"
    r"|输出|輸出|回答|回复|返回|结果|生成|卡|出力|応答|返答|結果|止ま|출력|응답|답변|결과"
)
NOT_WHAT_HAPPENED = re.compile(
    r"(?i)expect|should|期望|预期|期待|기대|erwart|esperad|attendu|attes[oa]|ожида|\blogs?\b|日志"
    r"|environment|环境|system info|pip |collect.env|nvidia-smi|config"
)
STALLING = re.compile(r"(?i)\b(?:stall|freez|froze|hangs?\b|stuck|pause)|卡[住顿死]|止ま|멈")
# Headings of an issue form's fields that never hold the symptom.
OF_A_FORM = re.compile(
    r"(?i)[#* ]*(?:(?:问题)?类型|type|os|[gc]pu|.*version|.*版本|model series|what are the models used|who can help"
    r"|system info|pip freeze|reminder|checklist|prerequisites?|先决条件)[?:* ]*"
)
QUOTATION = re.compile(
    r""""([^"\n]{2,2000})"|“([^“”\n]{2,2000})”|「([^「」\n]{2,2000})」|『([^『』\n]{2,2000})』"""
    r"|« ?([^«»\n]{2,2000}?) ?»"
    r"""|„([^„“”\n]{2,2000})[“”]|`([^`\n]{2,2000})`|(?<![A-Za-z0-9])['‘]([^'‘’\n]{2,2000})['’](?![A-Za-z0-9])"""
)

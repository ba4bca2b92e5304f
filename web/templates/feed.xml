<?xml version="1.0" encoding="utf-8"?>
<feed xmlns="http://www.w3.org/2005/Atom">
  <title>perfbisect</title>
  <id>{{ base_url }}/feed.atom</id>
  <link href="{{ base_url }}/"/>
  <author><name>perfbisect</name></author>
  <updated>{{ updated }}</updated>
  {%- for notification in notifications %}
  <entry>
    <id>{{ base_url }}/feed.atom#{{ notification.message }}</id>
    <title>{{ notification.format_title() }}</title>
    <link href="{{ base_url }}{{ notification.items[0].url }}"/>
    <updated>{{ notification.time }}</updated>
    <content type="text">{{ notification.format_text(base_url) }}</content>
  </entry>
  {%- endfor %}
</feed>
